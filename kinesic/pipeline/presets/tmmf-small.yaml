# TMMF's whole chain sized for a laptop, for `kinesic run`: ResNet-50 is fine-tuned on colour and on flow in each
# fold. The head has the paper's layers and losses, and is trained and decoded as kinesic's own head is. Two frames
# a second suit gestures of several seconds, so raise --fps for briefer ones.
modalities:
  picture: {encoder: resnet50.tv_in1k, fps: 2, size: 96}
  flow: {encoder: resnet50.tv_in1k, fps: 2, size: 96, view: flow}
finetune:
  model: resnet50
  fps: 2
  epochs: 2
head:
  name: tmmf
  ufm_layers: 12
  mfm_layers: 10
  attention: 8
  batch_norm: true
  branches: false
  input_dropout: 0.6
