"""Segmentation by a U-Net. Running a model needs ONNX Runtime alone; `unet` and `training` need PyTorch."""
