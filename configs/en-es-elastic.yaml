# The bundled model's second stage, which trains every tier, so that one set of weights serves
# every budget. docs/models.md has the commands.
seed: 1
data:
  clean: true
augment:
  protected: 0.95
  names: 0.3
  terms: 0.06
  phrases: 0.9
  words: 0.01
  stops: 0.01
  case: 0.003
train:
  epochs: 3
  max_steps: 1000
  batch_tokens: 5376
  row_length: 96
  accumulate: 2
  products: bfloat16
  learning_rate: 0.0025
  warmup_steps: 20
  elastic: true
  elastic_from: 0.0
  validate_every: 250
