"""Image encoders: timm backbones, MKTB and pix2pix."""
