"""What all kinds of model use to train: the device, batches of images and augmentation."""
