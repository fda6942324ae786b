# TMMF as published, on a frozen ResNet-50. The paper does not give the width, the epochs or the batch
# size: these are MS-TCN's, on which it builds. To fine-tune the encoders as the paper does, add
# --set finetune.model=resnet50. docs/finetune.md also adds its pix2pix modality.
modalities:
  picture: {encoder: resnet50.tv_in1k, fps: native}
  flow: {encoder: resnet50.tv_in1k, fps: native, view: flow}
head:
  name: tmmf
  channels: 64
  ufm_layers: 12
  mfm_layers: 10
  attention: 8
  enhancer: true
  batch_norm: true
  branches: false
  standardise: false
  centre: 0
  dropout: 0
  input_dropout: 0
train:
  rate: native
  window: 16384
  epochs: 50
  batch_size: 1
  learning_rate: 0.0005
  schedule: constant
  weight_decay: 0
  smoothing_loss: 0.15
  midpoint_loss: 0.25
  label_smoothing: 0
  modality_dropout: 0
  stretch: 0
  crop: 0
  splice: 0
  excerpts: 0
  offset: 0
  gaps: 0
  select: best
  members: 1
  refit: 0
  decoding: argmax
