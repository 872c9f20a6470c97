import lightning
import torch
from common import classified_points, classifier, log
from torch.nn import functional
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = classifier()

    def training_step(self, batch, index):
        loss = functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        log(outputs["loss"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
loader = DataLoader(classified_points(256), 32, shuffle=True)
trainer = lightning.Trainer(max_epochs=1, gradient_clip_val=1.0)
trainer.fit(Classifier(), loader)
trainer.save_checkpoint("last.ckpt")
lightning.Trainer(max_epochs=2, gradient_clip_val=1.0).fit(Classifier(), loader, ckpt_path="last.ckpt")
