"""What all backends share: requests, the rows of a job, and the memory of batches."""
