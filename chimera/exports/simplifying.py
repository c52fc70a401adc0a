"""Shorten an ONNX graph. torch's own optimiser tries every rule, which doubles an export's time."""

from onnx_ir.passes import common as passes
from onnxscript import ir, optimizer, rewriter
from onnxscript.rewriter.rules import common as rules


def simplify(model: ir.Model) -> None:
    """Fold constants and batch norm, and drop what is unused or repeated."""
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    optimizer.fold_constants(model)
    # The first is needed too: a 3-D convolution without a bias gets zeros of the wrong shape.
    wanted = [rules.remove_optional_bias_from_conv_rule, rules.fuse_batchnorm_into_conv_rule]
    for step in (
        rewriter.RewritePass(wanted),
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),
    ):
        step(model)
