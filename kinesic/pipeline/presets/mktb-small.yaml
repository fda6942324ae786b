# MKTB and GRB sized for a laptop and a few hundred clips, for `kinesic finetune`. No block follows res2, so that
# nothing is propagated back through the frozen stages.
finetune:
  model: mktb
  encoder: resnet18.tv_in1k
  size: 128
  blocks: [3, 4, 5]
  width: 128
  frozen: 3
  jitter: 0.34
  boost: 3
  epochs: 10
