"""Languages, sentences, words, subwords and token ids. Nothing here imports JAX."""
