# The CNN-LSTM as published. The glove view blanks signers who wear no gloves: for them, add
# --set modalities.picture.view=grey
modalities:
  picture: {encoder: vgg19.tv_in1k, view: glove, size: 160, pooling: flatten, fps: native, sampling: paper, frames: 80}
head:
  name: lstm
  hidden: 60
  dense: 120
  standardise: false
  centre: 0
  dropout: 0
  input_dropout: 0
train:
  rate: native
  epochs: 200
  batch_size: 3
  learning_rate: 0.0001
  schedule: constant
  weight_decay: 0
  l2: 0.0001
  smoothing_loss: 0
  midpoint_loss: 0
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
