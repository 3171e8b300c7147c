# The run of the bundled model, which `python -m recipes.en_es` trains. The model's README has the
# corpora, and the reasons for its design. The run is sized for a GPU.
seed: 3
data:
  vocab_size: 20000
  max_length: 96
  clean: true
  rules_version: 1
augment:
  protected: 0.95
  names: 0.5
  terms: 0.05
  phrases: 0.95
  first_words: 0.7
  words: 0.005
  stops: 0.01
  case: 0.003
model:
  width: 256
  ff_width: 768
  heads: 8
  head_width: 32
  encoder_layers: 3
  decoder_layers: 2
  dropout: 0.1
allocation:
  policy: dhaa
  scope: blocks
  budget: 1.0
train:
  epochs: 42
  batch_tokens: 24576
  row_length: 96
  pool_size: 1000000
  products: bfloat16
  learning_rate: 0.004
  schedule: linear
  embedding_rate: 0.25
  weight_decay: 0.08
  warmup_steps: 200
  elastic: true
  full_share: null      # every step teaches a lower tier from a pass with all heads
  validate_every: 6000
search:
  beam: 4
