"""All use of Keras's private names. Where one is missing, Keras is left as it is."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

# Takes the target, the save itself, and what to do instead. Set once TensorFlow is adapted.
around_save: Callable[[str, Callable[[], Any], Callable[[], Any]], Any] | None = None


def watch_saves(module: ModuleType) -> None:
    """Lets a replay skip a model's saves. One that it does not know of reads the weights, and so ends the replay."""

    def watched(save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def saving(model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
            whole = functools.partial(save, model, filepath, *args, **kwargs)
            return around_save(str(filepath), whole, lambda: None) if around_save else whole()

        return saving

    model = getattr(module, "Model", None)
    for name in ("save", "save_weights"):
        if hasattr(model, name):
            setattr(model, name, watched(getattr(model, name)))


def mend_fit(trainer: Any) -> None:
    """Makes Keras 3's `fit` work across workers, where it tries to average structures and scalars along an axis."""
    owner: Any = getattr(trainer, "TensorFlowTrainer", None) or getattr(trainer, "Trainer", None)
    if not hasattr(owner, "_maybe_symbolic_build") or not hasattr(trainer, "reduce_per_replica"):
        return
    tf, build, reduce = trainer.tf, owner._maybe_symbolic_build, trainer.reduce_per_replica

    def has_workers(strategy: Any) -> bool:
        return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)

    def build_locally(model: Any, iterator: Any = None, data_batch: Any = None) -> Any:
        strategy = model.distribute_strategy
        if has_workers(strategy) and iterator is not None:
            for *_, batches in iterator:
                data_batch = tf.nest.map_structure(
                    lambda each: strategy.experimental_local_results(each)[0], next(batches)
                )
                break
            iterator = None
        return build(model, iterator=iterator, data_batch=data_batch)

    def reduce_logs(values: Any, strategy: Any, reduction: str) -> Any:
        if has_workers(strategy) and reduction in ("auto", "mean"):
            return tf.nest.map_structure(lambda each: strategy.reduce("MEAN", each, axis=None), values)
        return reduce(values, strategy, reduction)

    owner._maybe_symbolic_build, trainer.reduce_per_replica = build_locally, reduce_logs
