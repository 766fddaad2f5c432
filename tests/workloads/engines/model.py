"""What both stand-in engines serve. Its times are made up, and take no time."""

WARM_UP = [18.7, 9.2, 4.0, 1.3]
STEP_S = 0.002


def next_token(token):
    return (7 * token + 1) % 10_000


def forward(tokens):
    return STEP_S
