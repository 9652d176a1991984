project('probe', 'c')
import('python').find_installation(pure: false).extension_module(
  'probe', 'probe.c', c_args: ['-march=native', '-g'], install: true,
)
