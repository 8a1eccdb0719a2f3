"""The objects of detection datasets: boxes, keypoints and instance masks."""
