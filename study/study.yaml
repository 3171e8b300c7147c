corpora:
  English-Spanish: tatoeba:spa
  English-French: tatoeba:fra
experiments:
  paper:
    config: paper
    arms:
    - static
    - dhaa-encoder
    corpora: null
    seeds:
    - 0
    folds: null
    set:
      train.epsilon: 0.0003
  folds:
    config: tiny
    arms:
    - static
    - dhaa-encoder
    corpora: null
    seeds:
    - 0
    folds: 5
    set:
      data.sample: 118964
      train.batch_pairs: 112
  arms:
    config: tiny
    arms:
    - static
    - dhaa-encoder
    - dhaa-all
    - narrow-all
    - length-all
    - shuffled-all
    - elastic-blocks
    - narrow-blocks
    corpora:
    - English-Spanish
    seeds:
    - 0
    - 1
    - 2
    folds: null
    set:
      allocation.budget: 0.5
      train.batch_pairs: 112
  raw-score:
    config: tiny
    arms:
    - static
    - dhaa-all
    - length-all
    - shuffled-all
    corpora:
    - English-Spanish
    seeds:
    - 0
    - 1
    - 2
    folds: null
    set:
      allocation.budget: 0.5
      allocation.normalise: false
      train.batch_pairs: 112
