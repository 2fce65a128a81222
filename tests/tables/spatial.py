from tests.cases import Case, between, exactly, normal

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


def both(module_name, function_name, inputs, *args, **options):
    return [layer(module_name, inputs, *args, **options), function(function_name, inputs, *args, **options)]


#: One small sample of each rank.
SMALL = {1: (normal(2, 5),), 2: (normal(2, 4, 5),), 3: (normal(2, 2, 3, 4),)}
TINY = (normal(1, 2, 3, 4),)


def unpooling(rank):
    def pooled(lib, x):
        return getattr(lib.nn.functional, f"max_pool{rank}d")(x, 2, return_indices=True)

    def by_layer(lib, x):
        return getattr(lib.nn, f"MaxUnpool{rank}d")(2)(*pooled(lib, x), x.shape[1:])

    def by_function(lib, x):
        return getattr(lib.nn.functional, f"max_unpool{rank}d")(*pooled(lib, x), 2, output_size=x.shape[1:])

    return [
        Case(f"nn.MaxUnpool{rank}d", by_layer, SMALL[rank]),
        Case(f"nn.functional.max_unpool{rank}d", by_function, SMALL[rank]),
    ]


def fractional(rank):
    """With the random numbers as an input."""
    inputs, name = (normal(2, *(3, 4, 5)[-rank:]), between(0, 1, 1, 2, rank)), f"fractional_max_pool{rank}d"

    def by_layer(lib, x, draws):
        return getattr(lib.nn, f"FractionalMaxPool{rank}d")(2, (1, 2, 2)[-rank:], _random_samples=draws)(x)

    def by_function(lib, x, draws):
        return getattr(lib.nn.functional, name)(x, 2, (1, 2, 2)[-rank:], _random_samples=draws)

    return [
        Case(f"nn.FractionalMaxPool{rank}d", by_layer, inputs, constant=(1,)),
        Case(f"nn.functional.{name}", by_function, inputs, constant=(1,)),
    ]


def of_rank(rank):
    x, stride = SMALL[rank], (1, 1, 2)[-rank:]
    return [
        layer(f"ConvTranspose{rank}d", x, 2, 3, 3 if rank == 2 else 2, stride, padding=int(rank == 2)),
        *both(f"AdaptiveMaxPool{rank}d", f"adaptive_max_pool{rank}d", x, 2, return_indices=rank == 2),
        *both(f"LPPool{rank}d", f"lp_pool{rank}d", x, 2, 2),
        *unpooling(rank),
        *(layer(f"{kind}Pad{rank}d", x, (1, 2, *[0] * (2 * rank - 2))) for kind in PADS),
        layer(f"ConstantPad{rank}d", x, 1, 1.5),
    ]


PADS = ("Zero", "Reflection", "Replication", "Circular")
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
    *of_rank(1),
    *of_rank(2),
    *of_rank(3),
    layer("Conv3d", SMALL[3], 2, 3, 2),
    function("conv3d", (*SMALL[3], normal(3, 2, 2, 2, 2), normal(3))),
    function("conv_transpose1d", (*SMALL[1], normal(2, 3, 3)), stride=2, output_padding=1, groups=2, dilation=2),
    function("conv_transpose2d/one position", (normal(2, 3, 1, 1), normal(3, 2, 3, 4)), padding=1),
    function("conv_transpose3d", (*SMALL[3], normal(2, 3, 1, 1, 2)), stride=(1, 1, 2)),
    *both("MaxPool3d", "max_pool3d", SMALL[3], 2),
    *both("AvgPool3d", "avg_pool3d", SMALL[3], 2),
    *both("AdaptiveAvgPool3d", "adaptive_avg_pool3d", SMALL[3], (1, 3, 2)),
    *fractional(2),
    *fractional(3),
    layer("Upsample", TINY, scale_factor=2),
    *both("UpsamplingNearest2d", "upsample_nearest", TINY, (5, 3)),
    *both("UpsamplingBilinear2d", "upsample_bilinear", TINY, (5, 3)),
    function("upsample", TINY, (5, 3), mode="bilinear"),
    function("interpolate/bicubic", TINY, scale_factor=1.7, mode="bicubic"),
    function("interpolate/antialias", (normal(1, 1, 4, 11),), (3, 2), mode="bilinear", antialias=True),
    function("interpolate/same size", TINY, scale_factor=(1.2, 1.5), mode="bilinear"),
    function("interpolate/nearly double", TINY, scale_factor=2.2),
    function("affine_grid", (normal(1, 2, 3),), (1, 2, 3, 4), align_corners=False),
    function("grid_sample", (*TINY, normal(1, 2, 2, 2)), align_corners=False),
    *both("PixelShuffle", "pixel_shuffle", (normal(8, 1, 3),), 2),
    *both("PixelUnshuffle", "pixel_unshuffle", (normal(2, 2, 6),), 2),
    *both("ChannelShuffle", "channel_shuffle", (normal(2, 6, 2),), 2),
    *both("Unfold", "unfold", TINY, 2, dilation=(1, 2), padding=(1, 0)),
    *both("Fold", "fold", (normal(1, 8, 8),), (3, 4), 2, dilation=(1, 2), padding=(1, 0)),
]
