"""What `import torchvision` finds in a process that has only inherited `sys.path`, such as a spawned worker."""

from gradcore.porting.importer import take_over

take_over(__name__)
