from tests.cases import Case, exactly, normal

SIGNALS, IMAGES = (normal(2, 4, 11),), (normal(2, 4, 7, 8),)


def layer(name, inputs, *args, **options):
    build = name.partition("/")[0]
    return Case(f"nn.{name}", module=lambda lib: getattr(lib.nn, build)(*args, **options), inputs=inputs)


def function(name, inputs, *args, smooth=True, **options):
    call = name.partition("/")[0]
    return Case(
        f"nn.functional.{name}",
        lambda lib, *tensors: getattr(lib.nn.functional, call)(*tensors, *args, **options),
        inputs,
        smooth=smooth,
    )


CASES = [
    layer("Conv1d", SIGNALS, 4, 3, 4, stride=3, padding=2),
    layer("Conv2d", IMAGES, 4, 5, 3, padding=1),
    layer("Conv2d/strided", IMAGES, 4, 6, 3, stride=2, padding=1, bias=False),
    layer("Conv2d/depthwise", IMAGES, 4, 4, 3, padding="same", groups=4, padding_mode="reflect"),
    function("conv1d", (normal(4, 9), normal(6, 2, 3)), dilation=2, groups=2),
    function("conv2d", (*IMAGES, normal(6, 2, 2, 3), normal(6)), (2, 1), (0, 3), (2, 2), 2),
    layer("MaxPool1d", SIGNALS, 3, 2, 1),
    layer("MaxPool2d", (normal(2, 3, 5, 6),), 2),
    function("max_pool1d", (exactly([[1.0, 1, 0, 2, 2, 2]]),), 3, 1, smooth=False),
    function("max_pool2d", IMAGES, (3, 4), (2, 1), 1, (2, 1), ceil_mode=True),
    layer("AvgPool1d", SIGNALS, 2, 3),
    layer("AvgPool2d", IMAGES, 2),
    function("avg_pool1d", SIGNALS, 4, 2, 1, ceil_mode=True),
    function("avg_pool2d", IMAGES, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    layer("AdaptiveAvgPool1d", SIGNALS, 4),
    layer("AdaptiveAvgPool2d", IMAGES, 1),
    function("adaptive_avg_pool1d", (normal(3, 8),), 4),
    function("adaptive_avg_pool2d", IMAGES, (None, 3)),
    function("pad", IMAGES, (2, -1, 0, 3), value=1.5),
    function("pad/replicate", IMAGES, (2, 1, 0, 3), "replicate"),
    function("pad/circular", SIGNALS, (2, 11), "circular"),
]
