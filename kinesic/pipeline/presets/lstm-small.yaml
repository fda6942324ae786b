# The CNN-LSTM's head for a few hundred clips of bare hands. It reads kinesic's default picture features alone, and is
# trained as kinesic's own head is. docs/accuracy.md lists what departs from the paper.
modalities:
  picture: {encoder: resnet50.tv_in1k, stage: 3, pooling: change, size: 128, precision: fastest, follow: auto}
head:
  name: lstm
  input_dropout: 0.6
train:
  members: 1
  open_set: false
