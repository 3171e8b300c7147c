# What `--minutes` starts from. It then chooses the sizes, the regularisation and the schedule.
#   dhaa train --data pairs.tsv --minutes 10 --out runs/mine
data:
  clean: true
  held_out: 1000
  held_out_share: 0.05
augment:
  protected: 0.95
  names: 0.15
  terms: 0.02
  phrases: 0.9
allocation:
  policy: static
train:
  minutes: 10
  epochs: 100000
