# A few passes over your own pairs. The shape, vocabulary and head allocation come from the model.
#   dhaa train --init en-es --data your-pairs.tsv --out runs/mine
#   dhaa eval runs/mine en-es    # compares the two models on the held-out pairs
train:
  epochs: 3
  batch_tokens: 640
  learning_rate: 0.002
  warmup_steps: 10
