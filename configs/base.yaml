# A Transformer-base for millions of pairs on accelerators; see docs/accelerators.md.
#   dhaa train --config base --data train.en,train.de --valid dev.en,dev.de --out runs/wmt
# These are customary settings. We have not trained this preset, and claim no score for it.
data:
  source: tfds:wmt17_translate/de-en    # without --data; it must be prepared first
  langs: [en, de]
  vocab_size: 32000
  max_length: 128
model:
  width: 512
  ff_width: 2048
  heads: 8
  head_width: 64
  encoder_layers: 6
  decoder_layers: 6
  dropout: 0.1
  dtype: bfloat16
allocation:
  policy: dhaa
  scope: encoder
  budget: 0.6
train:
  epochs: 20
  row_length: 128       # as long as the longest pair, so each tier compiles one program
  batch_tokens: auto    # 16,384 positions for each device, from 32,768 to 262,144 in all
  accumulate: auto      # the fewest parts that fit in memory
  learning_rate: 0.003
  warmup_steps: 1000
  pool_size: 500000
  validate_every: 2000
  patience: 10
  save_seconds: 600
