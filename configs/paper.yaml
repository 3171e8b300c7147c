# The paper's experiment. For its baseline, add --set allocation.policy=static.
#   dhaa train --config paper --data tatoeba:spa --out runs/paper
# A line marked "paper" is stated there. A line marked "ours" fills a gap; most of those follow
# the Keras English-to-Spanish Transformer tutorial, whose corpus and settings the paper shares.
data:
  sample: 118964         # paper: this many pairs of each language
  held_out: 2000         # ours: sources for validation and for test, kept out of training
  vocab_size: 15000      # ours: the tutorial's size, in joint subwords and not words
  max_length: 128        # ours: no pair of either corpus is left out
model:
  width: 128             # paper: embedding dimension
  ff_width: 512          # paper: dense dimension
  heads: 8               # ours, as in the tutorial
  head_width: 128        # ours, as in the tutorial: each head is as wide as the embedding
  encoder_layers: 1      # ours, as in the tutorial
  decoder_layers: 1      # ours, as in the tutorial
  dropout: 0.1           # ours
allocation:
  policy: dhaa           # paper
  scope: encoder         # paper: section 4.4 puts the layer in the encoder's self-attention
  normalise: false       # paper: equation 5 on raw V and L
  tiers: [2, 4, 6, 8]    # ours
  budget: 0.78           # ours: the paper's ratio of resource use, 55% to 70%
train:
  epochs: 20             # paper
  learning_rate: 0.001   # paper, with RMSprop
  momentum: 0.0          # paper: plain RMSprop, with none of these three
  orthogonal: false
  weight_decay: 0.0
  schedule: constant     # ours: the paper names no schedule
  warmup_steps: 0        # ours
  batch_pairs: 64        # ours, as in the tutorial
  batch_tokens: 720      # ours: about the same, for validation
  rms_decay: 0.9         # ours: Keras's default
  # Keras adds its 1e-7 inside the root and we add it outside, where 3e-4 damps about as much.
  epsilon: 3.0e-4        # ours
  clip_norm: null        # ours
  label_smoothing: 0.0   # ours
search:
  beam: 1                # ours: the tutorial decodes greedily
  plain: true            # ours: the model alone, with no text handling around it
