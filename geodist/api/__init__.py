"""The public classes. They check arguments and build plans; the layers below do the work."""
