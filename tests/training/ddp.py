"""DistributedDataParallel over NCCL. Start it with torchrun."""

import argparse
import os
import time

import torch
from torch import distributed
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, models, transforms


def fetch_slowly(image: object) -> object:
    time.sleep(0.015)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--split", default="train")
    parser.add_argument("--slow-rank", type=int, help="its images come from a slow source")
    args = parser.parse_args()

    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    distributed.init_process_group("nccl")
    transform = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    if distributed.get_rank() == args.slow_rank:
        transform = transforms.Compose([fetch_slowly, transform])
    dataset = datasets.ImageFolder(f"images/{args.split}", transform)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, 16, sampler=sampler, num_workers=1, pin_memory=True)
    model = DistributedDataParallel(models.resnet18(num_classes=8).cuda(), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            output = model(images.cuda(non_blocking=True))
            loss = cross_entropy(output, labels.cuda(non_blocking=True))
            loss.backward()
            optimizer.step()
        if distributed.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
