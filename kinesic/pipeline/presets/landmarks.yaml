# Only the points of the body and both hands. See docs/landmarks.md.
modalities:
  landmarks: {view: landmarks, fps: 10}
