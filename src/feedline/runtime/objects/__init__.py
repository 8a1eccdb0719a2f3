"""The objects of a job: how they follow its plans, and how they are collected afterwards."""
