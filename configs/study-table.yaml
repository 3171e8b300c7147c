# The paper's Table 2 for your own corpus: static attention against DHAA, in a model sized to it.
#   dhaa study --data pairs.tsv --out runs/table
corpora:
  synthetic: "demo:"
experiments:
  table:
    config: auto
    arms: [static, dhaa-encoder]
    set:
      allocation.fast_path: true    # so that unused heads take no time
      augment.protected: 0.0        # a study scores the model alone, with no text handling
      augment.names: 0.0
      augment.terms: 0.0
      augment.phrases: 0.0
