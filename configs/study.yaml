# The paper's experiment, with the controls that it lacks: 60 runs, and many hours on a CPU.
#   dhaa study --config study --out study
corpora:
  English-Spanish: tatoeba:spa
  English-French: tatoeba:fra
experiments:
  paper:
    config: paper
    arms: [static, dhaa-encoder]
  folds:
    config: tiny
    arms: [static, dhaa-encoder]
    folds: 5
    set: {data.sample: 118964, train.batch_pairs: 112}
  arms:
    config: tiny
    corpora: [English-Spanish]
    arms: [static, dhaa-encoder, dhaa-all, narrow-all, length-all, shuffled-all,
           elastic-blocks, narrow-blocks]
    seeds: [0, 1, 2]
    set: {allocation.budget: 0.5, train.batch_pairs: 112}
  raw-score:    # the controls again, for the paper's score on raw V and L
    config: tiny
    corpora: [English-Spanish]
    arms: [static, dhaa-all, length-all, shuffled-all]
    seeds: [0, 1, 2]
    set: {allocation.budget: 0.5, allocation.normalise: false, train.batch_pairs: 112}
presets:
  tiny:    # the size of the preset of that name, with the paper's plain RMSprop
    data: {vocab_size: 4000, max_length: 128}
    model: {width: 128, ff_width: 512, heads: 8, head_width: 16, encoder_layers: 1,
            decoder_layers: 1, dropout: 0.1}
    allocation: {policy: dhaa, scope: encoder, budget: 0.6}
    train: {epochs: 4, batch_tokens: 1280, learning_rate: 0.003, warmup_steps: 200,
            momentum: 0.0, orthogonal: false, weight_decay: 0.0}
    search: {beam: 4}
