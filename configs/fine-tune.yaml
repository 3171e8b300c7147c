# A few passes over your own pairs. The shape, vocabulary and dial come from the model.
#   dhaa train --init en-es --data your-pairs.tsv --out runs/mine
# docs/training.md has a measured example.
train:
  epochs: 3
  batch_tokens: 640
  learning_rate: 0.002
  warmup_steps: 10
