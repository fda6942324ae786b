# The comparisons of the CNN-LSTM paper.
config: lstm-paper
one_at_a_time: true
vary:
  encoder: [inceptionv3, resnet50v2]
  modalities.picture.sampling: [motion, random, first]
  train.epochs: [100, 300]
  train.learning_rate: [0.01, 0.001]
  train.l2: [0.01, 0.001]
  train.batch_size: [1, 2]
  head.hidden: [40]
  head.dense: [160]
