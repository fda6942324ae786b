# A control that sees only the first frame of each clip. If it scores well, the data set does not need
# time, or something other than the gesture gives the class away.
modalities:
  picture: {encoder: resnet50.tv_in1k, stage: 3, sampling: first}
