# Every part of a study, on the built-in synthetic corpus, in five to ten minutes. Training is cut
# short so that the arms can differ; the results say nothing of real translation.
#   dhaa study --config study-demo --out runs/study-demo
corpora:
  synthetic: "demo:"
experiments:
  arms:
    config: demo
    arms: [static, dhaa-encoder, dhaa-all, narrow-all, length-all, shuffled-all]
    seeds: [0, 1]
    set: &short
      data.sample: 1000
      data.held_out: 60
      model.heads: 4
      allocation.tiers: [2, 4]
      allocation.budget: 0.75
      train.epochs: 3
      train.batch_pairs: 24
      train.warmup_steps: 20
      search.beam: 1
  dial:
    config: demo
    arms: [elastic-blocks, narrow-blocks]
    set: *short
  folds:
    config: demo
    arms: [static, dhaa-encoder]
    folds: 2
    set: *short
