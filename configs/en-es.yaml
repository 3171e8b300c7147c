# The bundled model: elastic, so that one set of weights serves every budget.
#   dhaa train --config en-es --data tatoeba:spa --out runs/en-es
# docs/en-es.md has its scores and its run time. For French, change only --data.
data:
  vocab_size: 4000
  max_length: 128
model:
  width: 160
  ff_width: 576
  heads: 8
  head_width: 24
  encoder_layers: 3
  decoder_layers: 2
  dropout: 0.1
allocation:
  policy: dhaa
  scope: blocks
  budget: 1.0
train:
  epochs: 14
  batch_tokens: 3200
  learning_rate: 0.016
  warmup_steps: 100
  momentum: 0.9
  orthogonal: true
  weight_decay: 0.05
  elastic: true
  elastic_from: 0.6
  validate_every: 800
search:
  beam: 4
