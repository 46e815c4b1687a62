"""Data-parallel linear regression in NumPy: tutti-run -n 4 python regression.py"""

import numpy as np

import tutti

SAMPLES, FEATURES, BATCH_SIZE, RATE = 6000, 20, 50, 0.05

random = np.random.default_rng(0)  # All ranks make the same data.
x = random.normal(size=(SAMPLES, FEATURES))
y = x @ random.normal(size=FEATURES) + random.normal(scale=0.1, size=SAMPLES)

with tutti.init() as world:
    sampler = tutti.DistributedSampler(world, SAMPLES)
    weights = np.zeros(FEATURES)
    for epoch in range(4):
        loss = np.zeros(1)
        for batch in sampler.batches(BATCH_SIZE):
            errors = x[batch] @ weights - y[batch]
            gradient = 2 * errors @ x[batch] / len(batch)
            world.all_reduce(gradient, "mean")
            weights -= RATE * gradient
            loss += np.mean(errors**2) / sampler.steps_per_epoch(BATCH_SIZE)
        world.all_reduce(loss, "mean")
        if world.is_main:
            print(f"epoch {epoch}: loss {loss[0]:.4f} on {world.size} ranks")
