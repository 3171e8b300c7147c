"""Best-effort aids that give a model text in a form that it knows. No guarantee rests on them."""
