# The bundled model, which `python -m recipes.en_es` trains with a warm start. Its README has the
# corpora, and the designs that were compared.
data:
  vocab_size: 20000
  max_length: 96
  clean: true
  rules_version: 1
augment:
  protected: 0.95
  names: 0.6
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
  dropout: 0.0
allocation:
  policy: dhaa
  scope: blocks
  budget: 1.0
train:
  epochs: 10
  max_steps: 4800
  batch_tokens: 3840
  row_length: 96
  products: bfloat16
  sampled_softmax: 2048
  learning_rate: 0.01
  embedding_rate: 0.25
  weight_decay: 0.08
  warmup_steps: 80
  elastic: true
  full_share: 0.6
  validate_every: 800
search:
  beam: 4
