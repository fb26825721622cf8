"""What the camera methods share: frames and features here, and a folder for each further job."""
