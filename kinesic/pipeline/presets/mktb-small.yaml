# MKTB and GRB sized for a laptop and a few hundred clips, for `kinesic finetune`. The blocks come after the last
# frozen stage, so that nothing is propagated back through those, which pays for pictures that show the fingers.
# The test crop is as large as the mean crop of training.
finetune:
  model: mktb
  encoder: resnet18.tv_in1k
  size: 160
  segments: 5
  blocks: [4, 5]
  width: 128
  frozen: 4
  jitter: 0.34
  test_crop: 0.83
  rotation: 15
  brightness: 0.35
  label_smoothing: 0.1
  boost: 3
  epochs: 30
