cc_binary(name = "generator", srcs = ["generator.c", "report.h"])

genrule(
    name = "generated",
    outs = ["generated.h"],
    cmd = "$(location :generator) > $@",
    tools = [":generator"],
)

cc_binary(
    name = "probe.so",
    srcs = ["probe.c", "report.h", "generated.h"] + glob(["python/**/*.h"]),
    copts = ["-Ipython", "-include", "$(GENDIR)/generated.h"],
    linkshared = True,
)
