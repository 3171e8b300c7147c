# Learns the built-in synthetic corpus almost perfectly in a minute or two.
#   dhaa train --out runs/demo
data:
  source: "demo:"
  held_out: 500
  vocab_size: 600
  max_length: 40
model:
  width: 64
  ff_width: 256
  heads: 8
  head_width: 8
  dropout: 0.0
allocation:
  policy: dhaa
  scope: encoder
  budget: 0.6
train:
  epochs: 2
  batch_tokens: 800
  learning_rate: 0.012
  warmup_steps: 50
