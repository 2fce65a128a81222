from tests.cases import Case, normal


def flattened(value):
    return [x for part in value for x in flattened(part)] if isinstance(value, tuple | list) else [value]


def row(name, *args, inputs, call=None, **options):
    """The layer on an input and any parts of a state."""

    def plainly(lib, layer, x, *state):
        return layer(x, state if len(state) > 1 else state[0] if state else None)

    def build(lib):
        module = lib.nn.Module()
        module.layer = getattr(lib.nn, name.partition("/")[0])(*args, **options)
        module.forward = lambda x, *state: flattened((call or plainly)(lib, module.layer, x, *state))
        return module

    return Case(f"nn.{name}", module=build, inputs=inputs)


def packed(lengths, **options):
    def call(lib, layer, x, *state):
        rnn = lib.nn.utils.rnn
        output, final = layer(rnn.pack_padded_sequence(x, lengths, **options), state if len(state) > 1 else state[0])
        return rnn.pad_packed_sequence(output, padding_value=-1.0, total_length=5), output.data, final

    return call


def utility(name, call, *shapes):
    def function(lib, *tensors):
        return [x for x in flattened(call(lib.nn.utils.rnn, *tensors)) if x is not None]

    return Case(f"nn.utils.rnn.{name}", function, tuple(normal(*shape) for shape in shapes))


RAGGED = (2, 3), (4, 3), (1, 3)

CASES = [
    row("RNN", 2, 3, 2, inputs=(normal(3, 2, 2), normal(2, 2, 3))),
    row("RNN/relu, unbatched", 2, 3, nonlinearity="relu", bias=False, inputs=(normal(3, 2),)),
    row("LSTM", 2, 3, batch_first=True, inputs=(normal(2, 4, 2),)),
    row(
        "LSTM/projected and packed",
        *(2, 3),
        proj_size=2,
        bidirectional=True,
        call=packed([2, 4, 1], enforce_sorted=False),
        inputs=(normal(4, 3, 2), normal(2, 3, 2), normal(2, 3, 3)),
    ),
    row("GRU", 2, 3, 2, bidirectional=True, inputs=(normal(3, 2, 2), normal(4, 2, 3))),
    row("GRU/packed", 2, 3, call=packed([3, 1], batch_first=True), inputs=(normal(2, 4, 2), normal(1, 2, 3))),
    row("RNNCell", 2, 3, inputs=(normal(2), normal(3))),
    row("LSTMCell", 2, 3, inputs=(normal(2, 2), normal(2, 3), normal(2, 3))),
    row("GRUCell", 2, 3, bias=False, inputs=(normal(2, 2),)),
    utility("pad_sequence", lambda rnn, *xs: rnn.pad_sequence(xs, padding_value=7.0), *RAGGED),
    utility("pad_sequence/left", lambda rnn, *xs: rnn.pad_sequence(xs, True, padding_side="left"), *RAGGED),
    utility("pack_sequence", lambda rnn, *xs: rnn.pack_sequence(xs, enforce_sorted=False), *RAGGED),
    utility("unpack_sequence", lambda rnn, *xs: rnn.unpack_sequence(rnn.pack_sequence(xs, False)), *RAGGED),
    utility("unpad_sequence", lambda rnn, x: rnn.unpad_sequence(x * 1, x.new_tensor([1, 3]).long(), True), (2, 3, 2)),
    utility("pack_padded_sequence", lambda rnn, x: rnn.pack_padded_sequence(x, [3, 3, 1]), (4, 3)),
    utility(
        "pad_packed_sequence",
        lambda rnn, x: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, [1, 3], True, False), True),
        (2, 3, 2),
    ),
]
