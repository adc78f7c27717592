"""Methods of adaptation. `Method.fit` returns an `AdaptedModel`, which predicts."""
