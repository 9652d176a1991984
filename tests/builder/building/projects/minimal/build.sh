$CC -O2 -g -fPIC -shared $INCLUDE probe.c -o probe.so
