# About 1M parameters: a usable translator from 100,000 short pairs in minutes on a laptop.
#   dhaa train --config tiny --data tatoeba:spa --out runs/es
# docs/results.md has its score and its run time.
data:
  vocab_size: 4000
  max_length: 128
model:
  width: 128
  ff_width: 512
  heads: 8
  head_width: 16
  encoder_layers: 1
  decoder_layers: 1
  dropout: 0.1
allocation:
  policy: dhaa
  scope: encoder
  budget: 0.6
train:
  epochs: 3
  batch_tokens: 1280
  learning_rate: 0.012
  warmup_steps: 100
search:
  beam: 4
