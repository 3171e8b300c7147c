# The run of the bundled model, which `python -m recipes.en_es` trains. The model's README has the
# corpora, and the reasons for its design.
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
  dropout: 0.05
allocation:
  policy: dhaa
  scope: blocks
  budget: 1.0
train:
  epochs: 20
  max_steps: 11200
  batch_tokens: 3840
  row_length: 96
  products: bfloat16
  sampled_softmax: 2048
  learning_rate: 0.004
  schedule: linear
  embedding_rate: 0.25
  weight_decay: 0.08
  warmup_steps: 80
  elastic: true
  full_share: 0.7
  validate_every: 1400
search:
  beam: 4
