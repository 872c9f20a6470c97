"""The same libraries without `gradwire run`, on `remote.device`."""

import warnings

import pytest
import torch
from torch.utils.data import DataLoader

NEEDS = "see make test-libraries"


def test_a_trainer_that_moves_the_model_home_gives_one_warning(remote, tmp_path):
    lightning = pytest.importorskip("lightning", reason=NEEDS)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.second(self.first(batch)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def warnings_of(call):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call(remote.put(Model()))
        return [(each.filename, str(each.message)) for each in caught if "gradwire run" in str(each.message)]

    assert warnings_of(lambda model: model.cpu()) == warnings_of(lambda model: model.to("cpu")) == []
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True, default_root_dir=tmp_path)
    ((file, message),) = warnings_of(lambda model: trainer.fit(model, DataLoader(torch.ones(2, 2))))
    assert file == __file__ and message.startswith("lightning has moved a model")


def test_a_pretrained_model_is_saved_and_loaded(remote, tmp_path):
    transformers = pytest.importorskip("transformers", reason=NEEDS)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=16, **sizes, tie_word_embeddings=True)
    ).eval()
    tokens = torch.randint(16, (2, 5))
    expected = model(tokens).logits
    remote.put(model).save_pretrained(tmp_path)
    for options in ({}, {"device_map": remote.device}):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options)
        assert loaded.device == options.get("device_map", torch.device("cpu"))
        assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
        torch.testing.assert_close(loaded(tokens.to(loaded.device)).logits.cpu(), expected)


@pytest.mark.parametrize("order", [None, "row", "col"])
def test_an_edge_index_keeps_its_class_and_its_answers(remote, order):
    geometric = pytest.importorskip("torch_geometric", reason=NEEDS)
    edges = geometric.EdgeIndex(torch.randint(9, (2, 30)), sparse_size=(9, 9))
    edges = edges.sort_by(order)[0] if order else edges
    layers, x = [geometric.nn.SAGEConv(4, 2), geometric.nn.GCNConv(4, 2)], torch.randn(9, 4, requires_grad=True)

    def results(layers, x, edges):
        found = [layer(x, edges) for layer in layers] + ([edges.matmul(x, transpose=order == "col")] if order else [])
        return [*found, *torch.autograd.grad(sum(each.square().sum() for each in found), x)]

    expected = results(layers, x, edges)
    layers, x, moved = remote.put((layers, x, edges))
    assert (type(moved), moved.device, moved.sort_order) == (type(edges), remote.device, order)
    torch.testing.assert_close(remote.get(results(layers, x, moved)), expected)
    back = remote.get(moved)
    assert (type(back), back.device.type, back.tolist()) == (type(edges), "cpu", edges.tolist())
