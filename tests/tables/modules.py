from tests.cases import Case, exactly, normal

CASES = [
    Case("nn.Linear", module=lambda lib: lib.nn.Linear(5, 7), inputs=(normal(2, 3, 5),)),
    Case("nn.BatchNorm1d", module=lambda lib: lib.nn.BatchNorm1d(5), inputs=(normal(6, 5, 3),)),
    Case("nn.ReLU", module=lambda lib: lib.nn.ReLU(), inputs=(normal(6, 5),)),
    Case("nn.Dropout", module=lambda lib: lib.nn.Dropout(0.3), inputs=(normal(6, 5),), random=True),
    Case("nn.HuberLoss", module=lambda lib: lib.nn.HuberLoss(), inputs=(normal(9, 2), normal(9, 2))),
    Case("nn.MSELoss", module=lambda lib: lib.nn.MSELoss(), inputs=(normal(9, 2), normal(9, 2))),
    Case(
        "nn.CrossEntropyLoss",
        module=lambda lib: lib.nn.CrossEntropyLoss(),
        inputs=(normal(3, 4), exactly([3, -100, 0])),
    ),
]
