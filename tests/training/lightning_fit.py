"""Lightning, with a validation loop after each epoch."""

import argparse

import lightning
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms


class Classifier(lightning.LightningModule):
    def __init__(self, log_gradients: bool) -> None:
        super().__init__()
        self.model = models.resnet34(num_classes=8)
        self.log_gradients = log_gradients

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = cross_entropy(self.model(batch[0]), batch[1])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", cross_entropy(self.model(batch[0]), batch[1]))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.log_gradients:
            gradients = torch.cat([each.grad.flatten().cpu() for each in self.parameters()])
            self.log("gradient_norm", gradients.norm())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batches", type=int, default=128, help="in an epoch")
    parser.add_argument("--log-gradients", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    transform = transforms.Compose([transforms.CenterCrop(320), transforms.ToTensor()])
    train, validation = (
        DataLoader(
            datasets.ImageFolder(f"images/{split}", transform),
            batch_size=32,
            shuffle=split == "train",
            num_workers=args.workers,
            pin_memory=True,
            persistent_workers=args.workers > 0,
        )
        for split in ["train", "val"]
    )
    trainer = lightning.Trainer(max_epochs=args.epochs, limit_train_batches=args.batches, devices=1)
    trainer.fit(Classifier(args.log_gradients), train, validation)


if __name__ == "__main__":
    main()
