"""A DCGAN, whose generator and discriminator each have an optimizer."""

import argparse
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

BATCH_SIZE = 64
NOISE = 100
WIDTHS = [128, 256, 512, 1024]


def make_generator() -> nn.Module:
    layers = [nn.ConvTranspose2d(NOISE, WIDTHS[-1], 4)]
    for wide, narrow in pairwise([*reversed(WIDTHS), 3]):
        layers += [nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


def make_discriminator() -> nn.Module:
    layers = []
    for narrow, wide in pairwise([3, *WIDTHS]):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(WIDTHS[-1], 1, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    transform = transforms.Compose([transforms.RandomCrop(64), transforms.ToTensor()])
    dataset = datasets.ImageFolder("images/train", transform)
    sampler = RandomSampler(dataset, num_samples=args.steps * BATCH_SIZE)
    generator, discriminator = make_generator().cuda(), make_discriminator().cuda()
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4)
    discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), lr=2e-4)

    loader = DataLoader(dataset, BATCH_SIZE, sampler=sampler, num_workers=1)
    for step, (real, _) in enumerate(loader):
        fake = generator(torch.randn(BATCH_SIZE, NOISE, 1, 1, device="cuda"))
        discriminator.zero_grad()
        softplus(-discriminator(real.cuda())).mean().backward()
        softplus(discriminator(fake.detach())).mean().backward()
        discriminator_optimizer.step()

        generator.zero_grad()
        loss = softplus(-discriminator(fake)).mean()
        loss.backward()
        generator_optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: generator loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
