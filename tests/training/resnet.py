"""ResNet-50 on an ImageFolder, with pinned memory."""

import argparse
from itertools import chain, islice, repeat

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="images")
    parser.add_argument("--arch", default="resnet50")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--color-jitter", action="store_true")
    parser.add_argument("--save-every", type=int, default=0)
    args = parser.parse_args()

    augment = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    if args.color_jitter:
        augment.append(transforms.ColorJitter(0.4, 0.4, 0.4, 0.1))
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    transform = transforms.Compose([*augment, transforms.ToTensor(), normalize])
    loader = DataLoader(
        datasets.ImageFolder(f"{args.data}/train", transform),
        batch_size=args.batch_size,
        shuffle=True,
        num_workers=args.workers,
        pin_memory=True,
    )
    model = models.get_model(args.arch).cuda()
    criterion = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)

    total = 0.0
    epochs = chain.from_iterable(repeat(loader))
    for step, (images, labels) in enumerate(islice(epochs, args.steps), start=1):
        images, labels = images.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        loss = criterion(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
        if args.save_every and step % args.save_every == 0:
            torch.save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt"
            )
    print(f"mean loss {total / args.steps:.3f}")


if __name__ == "__main__":
    main()
