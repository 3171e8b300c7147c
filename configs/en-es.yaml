# The bundled model's first stage, which also ends in a usable elastic model if it is left to finish.
#   dhaa train --config en-es $(python -m recipes.en_es DATA prepared) --out runs/first
# docs/models.md has its corpora, its second stage, its scores and its run time.
data:
  vocab_size: 6000
  max_length: 96
  clean: true
augment:
  protected: 0.95
  names: 0.3
  terms: 0.06
  phrases: 0.9
  words: 0.01
  stops: 0.01
  case: 0.003
model:
  width: 256
  ff_width: 768
  heads: 8
  head_width: 32
  encoder_layers: 4
  decoder_layers: 2
  dropout: 0.0
allocation:
  policy: dhaa
  scope: blocks
  budget: 1.0
train:
  epochs: 3
  max_steps: 3300
  batch_tokens: 5376
  row_length: 96
  accumulate: 2
  products: bfloat16
  learning_rate: 0.008
  warmup_steps: 60
  elastic: true
  elastic_from: 0.73
  validate_every: 825
search:
  beam: 4
