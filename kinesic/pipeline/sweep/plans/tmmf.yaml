# The ablations of the TMMF paper.
config: tmmf-paper
one_at_a_time: true
vary:
  modalities: [each]
  head.attention: [2, 4, 16]
  train.smoothing_loss: [0.05, 0.25]
  train.midpoint_loss: [0.05, 0.15, 0.35]
variants:
  simple concatenation: {head.attention: 1, head.enhancer: false}
  no UFM: {head.ufm_layers: 0}
  no MFM: {head.mfm_layers: 0}
  no enhancer: {head.enhancer: false}
  cross-entropy alone: {train.smoothing_loss: 0, train.midpoint_loss: 0}
  cross-entropy and smoothing: {train.midpoint_loss: 0}
  cross-entropy and mid-point: {train.smoothing_loss: 0}
