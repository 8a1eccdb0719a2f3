"""Steps in the arithmetic of TensorFlow 1. `feedline.transforms` exports them all."""
